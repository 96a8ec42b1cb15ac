"""ASNet training, which uses linear algebra and scikit-learn rather than gradient descent."""
