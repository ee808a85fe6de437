"""The bridge to Hadoop Streaming: the client's side and the node's."""
