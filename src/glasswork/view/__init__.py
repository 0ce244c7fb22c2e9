"""Implements the viewer. A trace becomes JSON documents, which the page in `page/` draws."""
