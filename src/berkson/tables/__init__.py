"""From a file or frame to the engine's numbers. Each step imports only those before it.

reading          cells to typed columns; `streaming` does so for data that stay in pieces
opening          the way in for any data, and whether to stream them
formula          text to an outcome and terms
recipe           what a model stores of its table, and applies to any rows
rows             which rows can be used
learning         training rows to a recipe
encoding         a recipe and rows to a matrix
sample           all of these in order; `streamed_sample` keeps the result in pieces
"""
