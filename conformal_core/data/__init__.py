"""What users pass in, validated once: numbers, rows, times and tracks."""
