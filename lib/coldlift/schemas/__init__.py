"""The typed definition of each table. `store.tables` adds its name and retention."""
