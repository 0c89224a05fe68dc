"""All that assumes one class for each row: labels, stratifying, calibration, decisions and metrics."""
