"""The dashboard and the HTML report. They show a `Diagnosis`, and judge nothing themselves."""
