"""Windows, halos and stencils. Import their functions from ``daskheat``."""
