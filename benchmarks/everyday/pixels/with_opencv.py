import cv2
import numpy as np

_TO_YUV = np.array([[66, 129, 25, 4096.25], [-38, -74, 112, 32768.25], [112, -94, -18, 32768.25]]) / 256


def yuv(image):
    return cv2.transform(image, _TO_YUV)


def warp(image, matrix):
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, image.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def lookup(image, curves):
    return cv2.LUT(image, curves[None])


def histogram(a, b):
    return cv2.calcHist([a, b], [0, 1], None, [64, 64], [0, 256, 0, 256])
