"""What is asked of a result: the verdict, geometry, evidence and predictions."""
