"""The manuscript: one draft, written as a Word file and as LaTeX, with its figures as separate files."""
