{web_var: included}
