"""What a report says of each model. These files read only the public attributes of results."""
