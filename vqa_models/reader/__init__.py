"""The reader: a pretrained text encoder that is taught the graph's facts, with a partner that has its vectors."""
