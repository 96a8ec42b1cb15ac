"""Tables, plots and HTML reports of evaluation results."""
