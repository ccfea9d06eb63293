"""What the guarantees rest on: ranks, random draws and capital."""
