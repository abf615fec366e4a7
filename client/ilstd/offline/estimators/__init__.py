"""The estimators of a policy's value. Each gives a `Finding`, and `pooling` combines those."""
