"""Resource models, planning and scoring. Nothing here does I/O."""
