"""The accuracy of the CTR predictor, measured by `evaluate` on Spark."""
