from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({"name": {"required": True}}, supports_check_mode=True)
module.exit_json(changed=not module.check_mode, greeting="你好 " + module.params["name"], ansible_facts={"met": True})
