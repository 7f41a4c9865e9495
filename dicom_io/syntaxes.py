"""The transfer syntaxes that can be decoded."""

from pydicom import uid

JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
JPEG_XL = tuple(uid.UID(f"1.2.840.10008.1.2.4.{number}") for number in (110, 111, 112))
UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian)

# In the listener's order of preference. Compressed comes first, or the sender would expand a whole slide.
TRANSFER_SYNTAXES = (*JPEG, *JPEG_2000, *JPEG_LS, *JPEG_XL, uid.RLELossless, *UNCOMPRESSED)
