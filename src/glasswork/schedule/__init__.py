"""Graph -> Plan: fusion, layouts, weight packing and memory. Internal."""
