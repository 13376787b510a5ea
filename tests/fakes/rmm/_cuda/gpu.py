def getDeviceCount():
    return 2
