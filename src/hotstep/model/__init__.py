"""What a profile is. Import from the modules here: only some of them need numpy."""
