# COCO's 80 classes, each with other words that name it. Plurals are derived. A phrase wins over the words in it.
person: people, man, men, woman, women, boy, girl, child, children, kid, baby, toddler, infant, teenager, teen, adult,
  guy, lady, gentleman, gentlemen, male, female, player, skier, snowboarder, surfer, skateboarder, skater, rider, cyclist,
  bicyclist, biker, motorcyclist, driver, passenger, pedestrian, chef, baker, worker, officer, policeman, policemen, cop,
  soldier, student, mother, father, son, daughter, sister, brother, bride, groom, batter, catcher, pitcher, umpire,
  spectator, tourist, shopper, customer, farmer, cowboy, doctor, someone
bicycle: bike, unicycle, tricycle
car: automobile, taxi, taxicab, cab, sedan, suv, van, minivan, jeep, limo, limousine, hatchback
motorcycle: motorbike, motor bike, motor cycle, dirt bike, scooter, moped
airplane: plane, aeroplane, air plane, aircraft, jet, jetliner, airliner, biplane, seaplane, passenger jet, passenger plane
bus: minibus, busses, passenger bus
train: locomotive, tram, streetcar, trolley, caboose, passenger train, train car
truck: lorry, pickup, firetruck, fire engine
boat: ship, sailboat, motorboat, speedboat, rowboat, tugboat, yacht, canoe, kayak, ferry, barge, catamaran
traffic light: traffic signal, stop light, stoplight
fire hydrant: hydrant
stop sign:
parking meter:
bench: pew
bird: duck, duckling, goose, geese, swan, gull, seagull, pigeon, dove, parrot, parakeet, owl, eagle, hawk, crow, sparrow,
  finch, robin, heron, egret, pelican, flamingo, ostrich, peacock, penguin, rooster, hen, hummingbird, baby bird
cat: kitten, kitty, tabby
dog: puppy, pup, doggy, hound, terrier, retriever, labrador, poodle, bulldog, beagle, pug, collie, husky, chihuahua
horse: pony, foal, colt, mare, stallion, racehorse, baby horse
sheep: lamb, ram, ewe, baby sheep
cow: cattle, bull, calf, calves, ox, oxen, heifer, baby cow, adult cow
elephant: baby elephant, adult elephant, mother elephant
bear: panda, grizzly, baby bear, adult bear
zebra: baby zebra, adult zebra, mother zebra
giraffe: baby giraffe, adult giraffe, mother giraffe
backpack: back pack, knapsack, rucksack
umbrella: parasol
handbag: purse, hand bag
tie: necktie, bowtie
suitcase: suit case, luggage, baggage, briefcase
frisbee: frisbe, flying disc
skis: ski
snowboard: snow board
sports ball: ball
kite:
baseball bat: bat
baseball glove: mitt
skateboard: skate board
surfboard: surf board, longboard
tennis racket: racket, racquet
bottle:
wine glass: wineglass
cup: mug, teacup
fork:
knife: knives
spoon:
bowl:
banana:
apple:
sandwich: burger, hamburger, cheeseburger, sub
orange:
broccoli:
carrot:
hot dog: hotdog
pizza:
donut: doughnut
cake: cupcake, cheesecake
chair: armchair, stool, recliner
couch: sofa, loveseat, settee, futon
potted plant: houseplant, house plant
bed:
dining table: table, desk
toilet: urinal, toilet bowl
tv: television, monitor
laptop: computer, macbook, netbook
mouse: mice, computer mouse
remote: controller
keyboard: computer keyboard
cell phone: phone, cellphone, smartphone, telephone, iphone
microwave: microwave oven
oven: stove, stovetop
toaster:
sink:
refrigerator: fridge, freezer
book:
clock:
vase:
scissors:
teddy bear: teddybear, teddy, stuffed bear
hair drier: hair dryer, hairdryer, blow dryer
toothbrush: tooth brush
# Phrases that hold a class's word and name none.
"": train station, train track, bus stop, bus station, ski slope, ski lift, ski pole, ski resort, toilet paper, at bat
