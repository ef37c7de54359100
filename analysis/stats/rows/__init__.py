"""Each module computes some of the result tables from an `AnalysisDataset`."""
