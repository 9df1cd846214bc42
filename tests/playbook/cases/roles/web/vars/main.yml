{web_var: web, shadowed: role}
