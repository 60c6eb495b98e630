"""Pictures. Each function takes an optional Matplotlib `ax` and returns the axes it drew on."""
