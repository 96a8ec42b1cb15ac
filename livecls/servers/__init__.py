"""Network adapters. They have no detection logic, and bind to loopback by default."""
