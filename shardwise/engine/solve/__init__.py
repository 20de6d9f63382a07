"""From a bound rule and the given layouts to the required ones, and to what each device runs."""
