"""ASNet inference in NumPy: reservoir readouts, kernel CCA fusion, and an SVM or random forest.

A model's parameters are a mapping of named arrays, with the keys of the npz in its file.
"""
