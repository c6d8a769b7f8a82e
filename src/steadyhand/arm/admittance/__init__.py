"""Six-axis admittance control with designed gains, proved through making and breaking contact."""
