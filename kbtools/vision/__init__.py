"""What is in each image: regions, boxes and labels."""
