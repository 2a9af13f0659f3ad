"""What a function or a module is. All of it reads objects without running the program's code."""
