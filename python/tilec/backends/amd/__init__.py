"""AMD GPUs, through ROCDL and HSACO."""
