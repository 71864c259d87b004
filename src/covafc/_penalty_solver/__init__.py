"""The penalty method of the COVA-FC paper, behind `COVAFC`. docs/covafc.md describes the algorithm."""
