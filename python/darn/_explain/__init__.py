"""Reads snapshots and traces, and explains where their memory went. It needs no GPU and no torch."""
