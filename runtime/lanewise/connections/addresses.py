def connector_for(address, settings):
    raise NotImplementedError
