"""Sequential assignment of arriving rows, with the targets enforced over all rows so far."""
