"""HTML reports, and the sections that each kind of job adds to them."""
