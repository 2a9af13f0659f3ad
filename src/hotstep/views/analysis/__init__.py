"""What views share: whose time a node's is, how nodes group into rows, and how rows are chosen."""
