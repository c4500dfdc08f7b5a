"""Draws a graph with its kernels boxed: one `Diagram`, written as DOT or laid out here as SVG."""
