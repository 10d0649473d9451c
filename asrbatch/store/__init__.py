"""What an OUT is: write a part, commit, read lazily, verify."""
