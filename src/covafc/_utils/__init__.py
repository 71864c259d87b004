"""Infrastructure that knows nothing of fairness: compilation, SIMD, threads, validation and messages."""
