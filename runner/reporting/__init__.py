"""Terminal tables, LaTeX, and the writing of figures and claims."""
