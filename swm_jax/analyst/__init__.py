"""What an analyst asks: what-ifs, explanations and the morning brief."""
