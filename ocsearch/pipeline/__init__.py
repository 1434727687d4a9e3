"""From stars to a results folder: choose the methods, make the tasks, and write what they return."""
