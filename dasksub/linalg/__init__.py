"""Row spaces and small dense helpers."""
