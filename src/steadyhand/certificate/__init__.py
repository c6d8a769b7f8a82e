"""The certificate's data and its checker. No solver, no JAX."""
