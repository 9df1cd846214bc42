late_var: more
