"""The words by which the rules recognise headers, folders and file names. All are in lower case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: What precedes a person's number: `patient00001`, `sub-01`.
PATIENT = _words("patient patients pat pt pid subject subj sub person participant case donor volunteer animal mouse")
#: What precedes the number of something that belongs to one person, and has several images.
PART_OF_PATIENT = _words(
    "study exam examination visit session accession encounter lesion nodule eye slide wsi specimen biopsy volume vol "
    "series video vid clip sequence seq stack"
)
#: What precedes the number of a piece of a download.
BATCH = _words("part batch shard chunk fold set subset disk dvd archive zip folder dir pack tar upload")
#: Where an image came from. Holding a whole one out would leave too little to split.
SOURCE = _words(
    "site center centre hospital clinic institution institute lab source dataset database cohort scanner device "
    "machine camera cam vendor manufacturer reader annotator rater operator"
)
#: People who see many patients.
STAFF = _words(
    "physician doctor dr clinician radiologist pathologist surgeon sonographer radiographer technician technologist "
    "nurse referrer referring provider consultant attending gp examiner author user by arzt"
)
#: What precedes the number of a class: `grade2`, `BI-RADS 4`.
NUMBERED_CLASS = _words(
    "class label category cat type subtype grade stage level score group cluster severity rads birads pirads tirads kl "
    "gleason isup mayo cin dr phase zone pattern her covid cov fitzpatrick"
)
#: Folders that hold images without saying anything about them.
CONTAINER = _words(
    "image images img imgs picture pictures pics photo photos scan scans figure figures figs frame frames slice slices "
    "file files data dataset input inputs raw original originals orig jpg jpgs jpeg jpegs png pngs tif tifs tiff tiffs "
    "bmp dcm dicom dicoms nifti resized preprocessed processed normalized tr ts"
)
#: Folders that gather classes, or are one of several collections with the same classes.
CATEGORY = _words("set sets dataset datasets collection tract organ original augmented")
#: Which side or view of a patient an image is.
VIEW = _words("l r od os left right cc mlo ap pa frontal lateral axial coronal sagittal a b c d")
#: What cameras and phones put before a running number or a date.
CAMERA = _words("img dsc dscn dscf pxl dcim gopr screenshot whatsapp photo capture snapshot")

#: Pictures that are drawn from an image, and are no items of their own.
MASK = _words("mask masks segmentation segmentations groundtruth superpixels labelmap labelmaps")
OVERLAY = _words("overlay overlays overlaid heatmap heatmaps")
#: Words that name masks in some collections, and classes or images in others.
MAYBE_MASK = _words(
    "seg segs segm segmented gt truth label labels annotation annotations anno annotated manual contour contours roi "
    "rois lesion outline boundary"
)
NEGATION = _words("no non not without un")

#: Headers that name a label.
LABEL = _words(
    "label labels class classes classification category diagnosis diagnoses diagnostic dx diag disease pathology "
    "finding abnormality condition grade grading level severity stage target outcome malignant malignancy benign "
    "cancer subtype histology truth gt birads"
)
#: A header with one of these is about a label, or about something else, and is not the label.
ABOUT_LABEL = _words(
    "confirm confirmed confirmation method source date time confidence certainty count path file url mask "
    "window zoom noise education quality image pyramid predicted prediction history"
)
#: Headers of facts about the patient, the file or where it came from, which are labels only if the user says so.
METADATA = SOURCE | _words(
    "age sex gender male female race ethnicity weight height hight width size bmi eye side laterality id uid index "
    "idx number no num name date time year month day fold split license licence url link doi journal author authors "
    "country language format x y w h xmin xmax ymin ymax bbox box spacing resolution rows columns channels frame "
    "slice instance page version note notes comment comments localization location dpi bits"
)
#: Headers of an item's text, the likeliest first.
TEXT = ("caption", "findings", "impression", "report", "abstract", "summary", "sentence", "notes")
#: Classes that are found below patients' folders. Any other folder there is a study, a view or a series.
COMMON_CLASS = _words(
    "normal abnormal benign malignant healthy diseased positive negative pos neg tumor tumour cancer non no yes sick"
)
