"""The one estimate of what a run needs. A plan prints it, and a run and the doctor check it."""
