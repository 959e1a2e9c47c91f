"""Settings chosen from the gallery alone, by leaving each probe out in closed form."""
