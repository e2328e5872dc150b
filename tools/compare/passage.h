/*
 * The prompt, as the inside of a JSON string. Routing follows the subject, so it has several: a
 * text that repeated itself would flatter an expert cache.
 */
#define GB_PASSAGE                                                                                           \
	"The ferry left the harbour an hour before dawn, and by the time the light came up the coast had "   \
	"thinned to a grey line. Marta had the charts spread over two benches. Her grandfather had drawn "   \
	"them when the channel still ran east of the sandbank, and she was marking, in pencil, every place " \
	"where the sea had since changed its mind.\\n\\n"                                                    \
	"Tides are caused by the difference in the pull of the moon between the near and the far side of "   \
	"the earth. In a narrow bay the water can resonate, much as it does in a bath, and the range then "  \
	"grows from less than a metre to more than ten. If the period of the basin is 12.4 hours and its "   \
	"mean depth is 60 metres, how long is it? A shallow wave travels at the square root of gravity "     \
	"times depth, and the bay is a quarter of a wavelength.\\n\\n"                                       \
	"def next_high_water(readings):\\n    peaks = []\\n    for before, now, after in zip(readings, "     \
	"readings[1:], readings[2:]):\\n        if before.level < now.level >= after.level:\\n            "  \
	"peaks.append(now.time)\\n    return peaks[-1] + (peaks[-1] - peaks[0]) / (len(peaks) - 1)\\n\\n"    \
	"That function fails when there are fewer than two peaks, and noise in the gauge makes it see "      \
	"peaks that are not there. A moving average would help with the second problem.\\n\\n"               \
	"For the soup, soften two onions and a bulb of fennel in butter, add the bones and a glass of dry "  \
	"cider, and simmer for twenty minutes, no longer, or the stock turns bitter. Strain it, poach the "  \
	"fish in it, and finish with cream and parsley.\\n\\n"                                               \
	"The harbour board met in March to discuss the cost of dredging. Revenue from moorings had fallen "  \
	"by eight per cent, the loan on the new crane had four years to run, and the insurer had written "   \
	"to say that the north wall would not be covered after the winter. One member proposed a levy on "   \
	"freight; another replied that the freight would simply go by road. The motion was put off until "   \
	"the surveyor had reported.\\n\\n"                                                                   \
	"Le lendemain, le vent avait faibli, et les bateaux sont sortis un par un. Am Abend kamen sie mit "  \
	"vollen Netzen heim, und niemand sprach mehr von dem Sturm.\\n\\n"                                   \
	"A patient who has been in cold water should be lifted out lying flat, dried, and warmed slowly "    \
	"from the trunk outwards, because blood that returns suddenly from the limbs can stop the heart. "   \
	"Historians of the lifeboat service note that this was known to fishermen long before it was "       \
	"taught to doctors, and that the first printed instructions got it wrong.\\n\\n"                     \
	"Write the next chapter of the story about Marta, and then explain each of the other subjects to "   \
	"a curious child.\\n\\n"
