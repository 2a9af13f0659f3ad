"""What views share: attribution, the loop, how nodes group into rows, and how rows are chosen."""
