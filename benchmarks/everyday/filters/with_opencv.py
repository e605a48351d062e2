import cv2
import numpy as np

from .problems import TAPS

gaussian = {
    "GaussianBlur": lambda image: cv2.GaussianBlur(image, (7, 7), 1.5, borderType=cv2.BORDER_REPLICATE),
    "sepFilter2D": lambda image: cv2.sepFilter2D(
        image, -1, np.float32(TAPS), np.float32(TAPS), borderType=cv2.BORDER_REPLICATE
    ),
}


def sobel(image):
    return cv2.magnitude(cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1))


def median(image):
    return cv2.medianBlur(image, 3)


def erosion(image):
    return cv2.erode(image, np.ones((5, 5), np.uint8))


def box(image):
    return cv2.blur(image, (3, 3), borderType=cv2.BORDER_REPLICATE)
